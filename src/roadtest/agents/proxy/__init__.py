"""The model proxy: sees and steers an agent's own tools through its requests to models. Start with `trial`."""
