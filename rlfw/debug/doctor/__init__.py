"""The checks of `rlfw doctor`.

Other packages are imported only inside probes, which run in child processes, so doctor works
however broken those packages are.
"""
