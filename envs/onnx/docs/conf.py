project = "opgraph"
