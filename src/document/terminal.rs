//! A document as plain text.

use comfy_table::{Table, presets};

use super::{Block, Document};
use crate::text::printable;

impl Document {
    pub fn terminal(&self) -> String {
        let mut out = printable(&self.title) + "\n";
        let mut follows_heading = false;
        for block in &self.blocks {
            let lines = match block {
                Block::Figure(_) => continue,
                Block::Heading(text) | Block::Lead(text) | Block::Paragraph(text) => vec![printable(text)],
                Block::Facts(facts) => columns(facts.iter().map(|(name, value)| vec![name.as_str(), value])),
                Block::List(items) => items.iter().map(|item| format!("- {}", printable(item))).collect(),
                Block::Preformatted(lines) => lines.iter().map(|line| printable(line)).collect(),
                Block::Table(head, rows) => {
                    let rows = rows.iter().map(|row| row.iter().map(String::as_str).collect());
                    columns(std::iter::once(head.to_vec()).chain(rows))
                }
            };
            if !follows_heading {
                out.push('\n');
            }
            follows_heading = matches!(block, Block::Heading(_));
            let indent = if matches!(block, Block::Heading(_) | Block::Lead(_)) { "" } else { "  " };
            out.extend(lines.iter().map(|line| format!("{indent}{line}\n")));
        }
        out
    }
}

fn columns<'a>(rows: impl Iterator<Item = Vec<&'a str>>) -> Vec<String> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_rows(rows.map(|row| row.into_iter().map(printable).collect::<Vec<_>>()));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.lines().map(|line| line.trim_end().to_owned()).collect()
}
