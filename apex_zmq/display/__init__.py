"""What a person sees of a run: the live view, progress bars, advice and pictures."""
