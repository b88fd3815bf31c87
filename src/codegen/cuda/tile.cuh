// Values on their way between threads that run along different axes. `step` is the distance between lanes.
template <class Values, int SIZE> struct Tile;

template <class T, int SIZE> struct Tile<Vector<T>, SIZE> {
    T values[SIZE];

    DEVICE void put(int first, int step, Vector<T> vector) {
        EACH_LANE values[first + i * step] = vector[i];
    }

    DEVICE Vector<T> get(int first, int step) const {
        LANEWISE(Vector<T>, values[first + i * step])
    }
};
