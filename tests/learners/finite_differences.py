def finite_differences(loss, point, step):
    """The gradient of `loss()` with respect to the array `point`, which it must read."""
    gradient = []
    for i, middle in enumerate(point.copy()):
        point[i] = middle + step
        above = loss()
        point[i] = middle - step
        gradient.append((above - loss()) / (2 * step))
        point[i] = middle
    return gradient
