//! A document as one page that needs nothing else: no script, no font, no network.

use maud::{DOCTYPE, Html, html};

use super::{Block, Document};
use crate::text::printable;

impl Document {
    pub fn html(&self) -> String {
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                    title { (printable(&self.title)) }
                    style { (Html::from_already_escaped_const(include_str!("page.css"))) }
                }
                body {
                    h1 { (printable(&self.title)) }
                    @for block in &self.blocks { (element(block)) }
                }
            }
        };
        page.into_string() + "\n"
    }
}

fn element(block: &Block) -> Html {
    html! {
        @match block {
            Block::Lead(text) => p.lead { (printable(text)) },
            Block::Heading(text) => h2 { (printable(text)) },
            Block::Paragraph(text) => p { (printable(text)) },
            Block::Facts(facts) => dl {
                @for (name, value) in facts { dt { (printable(name)) } dd { (printable(value)) } }
            },
            Block::List(items) => ul { @for item in items { li { (printable(item)) } } },
            Block::Table(head, rows) => div.wide {
                table {
                    thead { tr { @for cell in *head { th { (cell) } } } }
                    tbody { @for row in rows { tr { @for cell in row { td { (printable(cell)) } } } } }
                }
            },
            Block::Preformatted(lines) => pre.wide { @for line in lines { (printable(line)) "\n" } },
            Block::Figure(markup) => figure.wide { (markup) },
        }
    }
}
