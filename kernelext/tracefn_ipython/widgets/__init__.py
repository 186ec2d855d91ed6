"""Live views. Only these modules import ipywidgets, and only a kernel imports them."""
