"""The pydantic models of suite and task files. Validation and the JSON Schema for editors both come from them."""
