//! Picking points that track well: Shi and Tomasi's corners.

use std::collections::HashMap;

use cuwhy_runtime::{Image, Pixels, Result};
use rayon::prelude::*;

/// The weakest corner that is kept, as a share of the strongest.
const QUALITY: f32 = 0.01;
/// The gradients, their sums and the search for peaks each need a pixel around them.
const MARGIN: usize = 3;

/// The smaller eigenvalue of the gradients' products over 3×3 pixels, for each pixel of a row.
fn strengths(pixels: Pixels<'_, u8>, y: usize) -> Vec<f32> {
    let mut sums = vec![[0.0f32; 3]; pixels.width()];
    for y in y - 1..=y + 1 {
        let rows = [y - 1, y, y + 1].map(|y| pixels.row(y));
        let at = |x: usize, row: usize| f32::from(rows[row][x]);
        let smooth = |x| at(x, 0) + 2.0 * at(x, 1) + at(x, 2);
        let slope = |x| at(x, 2) - at(x, 0);
        for (x, [xx, xy, yy]) in sums.iter_mut().enumerate().take(pixels.width() - 1).skip(1) {
            let gx = smooth(x + 1) - smooth(x - 1);
            let gy = slope(x - 1) + 2.0 * slope(x) + slope(x + 1);
            (*xx, *xy, *yy) = (*xx + gx * gx, *xy + gx * gy, *yy + gy * gy);
        }
    }
    let weakest = sums.windows(3).map(|near| {
        let [xx, xy, yy] = [0, 1, 2].map(|part| near[0][part] + near[1][part] + near[2][part]);
        xx + yy - ((xx - yy) * (xx - yy) + 4.0 * xy * xy).sqrt()
    });
    [0.0].into_iter().chain(weakest).collect()
}

/// Up to `most` corners of `frame`, the strongest first, at least `spacing` pixels apart.
pub fn corners(frame: &Image<u8>, most: usize, spacing: f32) -> Result<Vec<[f32; 2]>> {
    let (pixels, width, height) = (frame.read()?, frame.width(), frame.height());
    if width.min(height) <= 2 * MARGIN {
        return Ok(Vec::new());
    }
    let rows = (MARGIN - 1..=height - MARGIN).into_par_iter();
    let rows: Vec<_> = rows.map(|y| strengths(pixels, y)).collect();
    let peaks = rows
        .par_windows(3)
        .enumerate()
        .flat_map_iter(|(row, near)| {
            let is_peak = move |&x: &usize| {
                let mut around = near.iter().flat_map(|row| &row[x - 1..=x + 1]);
                near[1][x] >= 1.0 && around.all(|&other| other <= near[1][x])
            };
            let peak = move |x: usize| (near[1][x], [x as f32, (row + MARGIN) as f32]);
            (MARGIN..width - MARGIN).filter(is_peak).map(peak)
        });
    let mut peaks: Vec<_> = peaks.collect();
    peaks.par_sort_by(|a, b| b.0.total_cmp(&a.0));
    let least = peaks.first().map_or(0.0, |peak| peak.0 * QUALITY);

    let mut taken = HashMap::<[i32; 2], Vec<[f32; 2]>>::new();
    let has_room = |&[x, y]: &[f32; 2]| {
        let cell = [x, y].map(|at| (at / spacing.max(1.0)) as i32);
        let near = (0..9).filter_map(|n| taken.get(&[cell[0] + n % 3 - 1, cell[1] + n / 3 - 1]));
        let crowded = near
            .flatten()
            .any(|other| (other[0] - x).hypot(other[1] - y) < spacing);
        if !crowded {
            taken.entry(cell).or_default().push([x, y]);
        }
        !crowded
    };
    let strong = peaks.into_iter().take_while(|peak| peak.0 >= least);
    Ok(strong
        .map(|peak| peak.1)
        .filter(has_room)
        .take(most)
        .collect())
}
