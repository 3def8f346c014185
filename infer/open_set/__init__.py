"""Images that belong to none of the source's classes."""
