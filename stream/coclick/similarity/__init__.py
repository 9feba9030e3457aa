"""Video similarity and neighbour search: co-click, cosine and PSVS. No I/O."""
