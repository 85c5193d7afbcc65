"""Choosing the changes. Nothing here touches a file, a GPU or torch."""
