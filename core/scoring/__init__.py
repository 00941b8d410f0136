"""What all heads' scores share: their intervals, segments and charts."""
