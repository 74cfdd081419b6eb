// In place, the input is the result with its strides swapped.

fn a_load(at: i32) -> Element {
    return c_load(at);
}
