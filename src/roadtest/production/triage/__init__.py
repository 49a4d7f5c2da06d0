"""The way back from production: redaction, bad cases in clusters, samples of traffic, and tasks made of trials."""
