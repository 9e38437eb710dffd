//! The grid of the kernels, on the host.
//!
//! A point's cell never falls as a coordinate grows, whatever the rounding. So the cells between
//! those of a box's corners hold every point in the box.

use bytemuck::{Pod, Zeroable};

/// A point, in the 16 bytes that a GPU loads at once. Only sorted points have their `number`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Site {
    pub at: [f32; 3],
    pub number: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Grid {
    low: [f32; 3],
    cells_per_unit: [f32; 3],
    cells: [u32; 3],
    pub cell_size: f32,
}

pub fn squared_distance(a: [f32; 3], b: [f32; 3]) -> f32 {
    let [x, y, z] = [a[0] - b[0], a[1] - b[1], a[2] - b[2]];
    x * x + y * y + z * z
}

/// A distance that is surely not under the true one, after rounding and underflow.
pub fn padded(distance: f32) -> f32 {
    distance * 1.001 + 1e-18
}

impl Grid {
    /// Cubes, as far as the points' box allows, and no more than `most` of them.
    fn around(points: &[Site], most: usize) -> Self {
        let along = |axis: usize| points.iter().map(move |point| point.at[axis]);
        let low = [0, 1, 2].map(|axis| along(axis).fold(f32::INFINITY, f32::min));
        let extent = [0, 1, 2].map(|axis| along(axis).fold(low[axis], f32::max) - low[axis]);
        let longest = extent.into_iter().fold(1e-18, f32::max);
        let ([a, b, c], each) = (extent.map(|extent| extent / longest), 1.0 / most as f32);
        let face = (a * b).max(b * c).max(a * c);
        let side = each
            .max((face * each).sqrt())
            .max((a * b * c * each).cbrt());
        let cell_size = side * longest * 1.001;
        let cells = extent.map(|extent| ((extent / cell_size) as u32).max(1));
        let cells_per_unit = [0, 1, 2].map(|axis| match cells[axis] {
            1 => 0.0,
            cells => cells as f32 / extent[axis],
        });
        Self {
            low,
            cells_per_unit,
            cells,
            cell_size,
        }
    }

    /// Sorts `points` into fewer cells than there are `starts`, and notes where each cell starts.
    pub fn sort(points: &[Site], starts: &mut [u32], sorted: &mut [Site]) -> Self {
        let grid = Self::around(points, starts.len() - 1);
        starts.fill(0);
        for point in points {
            starts[grid.number(grid.cell(point.at))] += 1;
        }
        for cell in 1..starts.len() {
            starts[cell] += starts[cell - 1];
        }
        for (number, &Site { at, .. }) in points.iter().enumerate() {
            let start = &mut starts[grid.number(grid.cell(at))];
            *start -= 1;
            sorted[*start as usize] = Site {
                at,
                number: number as u32,
            };
        }
        grid
    }

    fn cell(&self, at: [f32; 3]) -> [u32; 3] {
        let cell = |axis: usize| ((at[axis] - self.low[axis]) * self.cells_per_unit[axis]) as u32;
        std::array::from_fn(|axis| cell(axis).min(self.cells[axis] - 1))
    }

    fn number(&self, [x, y, z]: [u32; 3]) -> usize {
        ((z * self.cells[1] + y) * self.cells[0] + x) as usize
    }

    /// Runs of `sorted` that hold every point within `radius` of `centre`.
    pub fn near<'a>(
        &'a self,
        starts: &'a [u32],
        sorted: &'a [Site],
        centre: [f32; 3],
        radius: f32,
    ) -> impl Iterator<Item = &'a [Site]> {
        let [x0, y0, z0] = self.cell(centre.map(|at| at - radius));
        let [x1, y1, z1] = self.cell(centre.map(|at| at + radius));
        let start = |cell| starts[self.number(cell)] as usize;
        let row = move |y, z| &sorted[start([x0, y, z])..start([x1 + 1, y, z])];
        (z0..=z1).flat_map(move |z| (y0..=y1).map(move |y| row(y, z)))
    }
}
