"""The loop, its schedules and observers, and runs: started, resumed and exported."""
