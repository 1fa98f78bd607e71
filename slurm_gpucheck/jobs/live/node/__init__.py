"""The part that runs on a job's nodes, as the job's owner. It only reads."""
