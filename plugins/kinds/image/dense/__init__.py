"""Dense prediction: answers about places in a photo, such as boxes, masks and heat maps."""
