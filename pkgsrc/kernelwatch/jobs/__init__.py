"""Work that takes many processes: check, bisect, advise, pack and Slurm."""
