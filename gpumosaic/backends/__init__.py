"""Back ends: what decodes and renders on one device."""
