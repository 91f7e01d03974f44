// How the tiled products of MatMul read a row of `a`, and store a quad of the result.
fn row_of(batch: u32, row: u32) -> u32 { return a_at0(batch) + a_at1(row); }
fn elements_of(row: u32, batch: u32, k: u32) -> vec4<{{ T }}> { return a_four(row, k); }
fn finish(batch: u32, row: u32, column: u32, sum: vec4<{{ T }}>) { store(batch, row, column, sum); }
