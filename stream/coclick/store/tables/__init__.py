"""One module per stored table or group of tables: its encoding, reads and writes."""
