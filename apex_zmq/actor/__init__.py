"""The actor: it steps environments, and sends their experience to the replay."""
