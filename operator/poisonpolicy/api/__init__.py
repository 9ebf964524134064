"""The resources that users write, and the settings that the operator resolves from them."""
