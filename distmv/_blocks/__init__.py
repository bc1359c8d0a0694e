"""The one place that builds task graphs, sizes blocks and limits threads."""
