"""The operations that change a sweep: run, resume, finalize, pick, prune and delete."""
