//! Draws time and memory against size.

use std::error::Error;

use itertools::Itertools;
use plotters::prelude::*;

type Measure = fn(&Row) -> f64;

pub struct Row {
    case: String,
    pods: f64,
    milliseconds: f64,
    peak_mib: f64,
}

impl Row {
    pub fn parse(line: &str) -> Option<Self> {
        let (case, pods, _nodes, milliseconds, peak_mib) = line.split(',').next_tuple()?;
        let [pods, milliseconds, peak_mib] = [pods, milliseconds, peak_mib].map(|number| number.parse().ok());
        Some(Self { case: case.into(), pods: pods?, milliseconds: milliseconds?, peak_mib: peak_mib? })
    }
}

pub fn draw(rows: &[Row], path: &str) -> Result<(), Box<dyn Error>> {
    let page = SVGBackend::new(path, (1100, 440)).into_drawing_area();
    page.fill(&WHITE)?;
    let (charts, key) = page.split_horizontally(880);
    let cases = rows.iter().map(|row| &row.case).unique().collect_vec();
    let colour = |index: usize| HSLColor(index as f64 / cases.len() as f64, 0.7, 0.3 + 0.2 * (index % 2) as f64);
    let measures: [(&str, Measure); 2] = [("milliseconds", |row| row.milliseconds), ("peak MiB", |row| row.peak_mib)];
    for (area, (title, measure)) in charts.split_evenly((1, 2)).iter().zip(measures) {
        let span = |of: Measure| {
            let (least, most) = rows.iter().map(of).minmax().into_option().unwrap_or((1.0, 10.0));
            (least * 0.8..most * 1.25).log_scale()
        };
        let mut frame = ChartBuilder::on(area);
        frame.margin(15).x_label_area_size(40).y_label_area_size(60);
        let mut chart = frame.build_cartesian_2d(span(|row| row.pods), span(measure))?;
        let whole = |value: &f64| format!("{value:.0}");
        let mut mesh = chart.configure_mesh();
        mesh.x_desc("pods").y_desc(title).x_label_formatter(&whole).y_label_formatter(&whole).draw()?;
        for (index, case) in cases.iter().enumerate() {
            let points = rows.iter().filter(|row| row.case == **case).map(|row| (row.pods, measure(row)));
            chart.draw_series(LineSeries::new(points, colour(index).stroke_width(2)))?;
        }
    }
    for (index, case) in cases.iter().enumerate() {
        key.draw_text(case, &("sans-serif", 16).into_font().color(&colour(index)), (0, 30 + 24 * index as i32))?;
    }
    Ok(page.present()?)
}
