"""Result files, and the metrics, tables and figures made from them. Nothing here imports torch."""
