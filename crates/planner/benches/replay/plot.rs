//! Draws cost against evictions.

use std::error::Error;

use plotters::prelude::*;

use crate::Figures;

pub fn draw(runs: &[Figures], path: &str) -> Result<(), Box<dyn Error>> {
    let point = |run: &Figures| (f64::from(run.evictions), run.paid / run.floor);
    let (most, dearest) = runs.iter().map(point).fold((1.0f64, 1.0f64), |a, b| (a.0.max(b.0), a.1.max(b.1)));
    let page = SVGBackend::new(path, (720, 420)).into_drawing_area();
    page.fill(&WHITE)?;
    let mut frame = ChartBuilder::on(&page);
    frame.margin(15).x_label_area_size(40).y_label_area_size(60);
    let mut chart = frame.build_cartesian_2d(0.0..most * 1.15, 1.0..dearest * 1.05)?;
    let whole = |value: &f64| format!("{value:.0}");
    let mut mesh = chart.configure_mesh();
    mesh.max_light_lines(0).x_desc("evictions").y_desc("cost over the floor").x_label_formatter(&whole).draw()?;
    chart.draw_series(LineSeries::new(runs.iter().map(point), BLUE.stroke_width(2)))?;
    let label = |run: &Figures| Text::new(format!("${}", run.price), (6, -16), ("sans-serif", 15));
    let dot = |run: &Figures| EmptyElement::at(point(run)) + Circle::new((0, 0), 4, BLUE.filled()) + label(run);
    chart.draw_series(runs.iter().map(dot))?;
    Ok(page.present()?)
}
