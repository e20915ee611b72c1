"""A small shop, with the admin site and the middleware that most Django projects use."""
