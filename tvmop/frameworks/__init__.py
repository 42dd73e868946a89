"""Other libraries' arrays. A module here is imported when the first of its arrays arrives."""
