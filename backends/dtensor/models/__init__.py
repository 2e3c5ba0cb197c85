"""Running a user's torch model for its judge: on one device, on a mesh, and through files."""
