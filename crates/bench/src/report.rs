//! Markdown tables.

use std::time::Duration;

/// Prints its heading before its first row, and each row as soon as it is measured.
pub struct Table(Option<(&'static str, &'static str)>);

impl Table {
    /// `columns` and rows have ` | ` between cells.
    pub fn new(title: &'static str, columns: &'static str) -> Self {
        Self(Some((title, columns)))
    }

    pub fn row(&mut self, cells: impl std::fmt::Display) {
        if let Some((title, columns)) = self.0.take() {
            let rule = " --- |".repeat(columns.split('|').count());
            println!("\n### {title}\n\n| {columns} |\n|{rule}");
        }
        println!("| {cells} |");
    }
}

/// The value below which this share of `values` lies.
pub fn quantile<T: Ord>(values: impl IntoIterator<Item = T>, share: f64) -> T {
    let mut values: Vec<T> = values.into_iter().collect();
    values.sort();
    values.swap_remove(((values.len() - 1) as f64 * share).round() as usize)
}

pub fn median<T: Ord>(values: impl IntoIterator<Item = T>) -> T {
    quantile(values, 0.5)
}

pub fn rate(per_second: f64) -> String {
    match per_second {
        1e8.. => format!("{:.0}M", per_second / 1e6),
        1e6.. => format!("{:.2}M", per_second / 1e6),
        _ => format!("{:.0}k", per_second / 1e3),
    }
}

pub fn mib(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}

pub fn millis(time: Duration) -> String {
    format!("{:.1} ms", time.as_secs_f64() * 1e3)
}

/// A target, marked if the figure beside it falls short.
pub fn target(target: impl std::fmt::Display, met: bool) -> String {
    if met { target.to_string() } else { format!("{target}, **missed**") }
}
