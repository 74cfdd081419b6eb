// What every shader is told. dispatch.py fills it in.

// Where an array lies in its binding, and its stride along each axis of the work. All in elements.
struct View {
    batch: vec4<i32>,
    start: i32,
    m: i32,
    n: i32,
    k: i32,
}

struct Work {
    batch: vec4<u32>, // sizes, from the fastest axis to the slowest
    c: View,
    a: View,
    b: View,
    m: i32,
    n: i32,
    k: i32,
    matrices: u32,
    depth: i32,   // terms in each segment of a sum
    segment: i32, // c's stride from one segment to the next
    scales: u32,  // whether alpha applies
    team: u32,    // threads that share a sum
    a_along_k: u32, // whether a tile reads it in that direction
    b_along_k: u32,
}

@group(0) @binding(0) var<uniform> work: Work;

// Workgroups fill x and then y, since one dimension holds too few. The last may be spare.
fn group_number(group: vec3<u32>, grid: vec3<u32>) -> u32 {
    return group.y * grid.x + group.x;
}

fn blocks(size: i32, side: i32) -> u32 {
    return u32(size + side - 1) / u32(side);
}

// A block of the result: the index of its matrix, and its first row and column.
struct Block {
    index: vec4<i32>,
    row: i32,
    column: i32,
    exists: bool,
}

// Blocks are numbered along rows. A number past the last gives a block of the last matrix.
fn block_at(number: u32, height: i32, width: i32) -> Block {
    let across = blocks(work.n, width);
    let down = blocks(work.m, height);
    let strip = number / across;
    let matrix = strip / down;
    var index = vec4(min(matrix, work.matrices - 1), 0, 0, 0);
    if work.batch.y > 1 {
        let size = work.batch;
        index = vec4(index.x) / vec4(1, size.x, size.x * size.y, size.x * size.y * size.z) % size;
    }
    let row = i32(strip - matrix * down) * height;
    let column = i32(number - strip * across) * width;
    return Block(vec4<i32>(index), row, column, matrix < work.matrices);
}

fn address(view: View, index: vec4<i32>, row: i32, column: i32) -> i32 {
    return view.start + dot(view.batch, index) + row * view.m + column * view.n;
}
