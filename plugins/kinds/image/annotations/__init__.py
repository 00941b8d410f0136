"""Boxes, polygons and masks, as labelling tools export them."""
