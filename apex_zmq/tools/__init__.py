"""What users do before and after a run: write and check a config, watch, plot and export."""
