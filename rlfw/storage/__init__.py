"""What runs, sweeps and daily models keep on disk, and how it is written safely."""
