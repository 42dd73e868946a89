"""Mathematical functions as expressions, so that they inline, fuse and vectorise on any target."""
