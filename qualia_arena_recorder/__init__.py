"""Evidence: MCAP segments, their receipts and catalog, retention and the recorder node."""
