"""A run: plan it, train the candidates, select one and save it. Start reading at `run.py`."""
