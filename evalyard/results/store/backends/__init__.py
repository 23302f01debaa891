"""Where a store's files lie: in a folder, or on object storage."""
