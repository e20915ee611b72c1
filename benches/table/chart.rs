//! A bar chart of every figure per CPU second that has peers, each scaled to its fastest peer.

use crate::figure::Figure;
use crate::peers::Peer;
use crate::rows::Row;

const WIDTH: f64 = 760.0;
const LEFT: f64 = 140.0;
const TOP: f64 = 76.0;
const BAR: f64 = 7.0;
/// herdgate's, then those of `Peer::ALL`. Colour-blind readers can tell them apart.
const COLOURS: [&str; 5] = ["#d55e00", "#0072b2", "#56b4e9", "#009e73", "#8c8c8c"];

pub fn draw(rows: &[(&Row, &[Figure])]) -> String {
    let names: Vec<_> = ["herdgate"].into_iter().chain(Peer::ALL.iter().map(|peer| peer.name())).collect();
    let figures = rows.iter().flat_map(|(row, figures)| figures.iter().map(|figure| (row.name, figure)));
    let groups: Vec<_> = figures
        .filter(|(_, figure)| figure.measure.ends_with("per CPU second"))
        .filter_map(|(name, figure)| Some((name, figure, figure.values(None).reduce(f64::max)?)))
        .collect();
    let longest = groups.iter().map(|(_, figure, best)| figure.own / best).fold(1.0, f64::max);
    let unit = (WIDTH - LEFT - 60.0) / longest;

    let mut shapes = vec![text(16.0, 26.0, "font-weight='bold'", "Requests per CPU second of the proxy")];
    for (index, (name, colour)) in names.iter().zip(COLOURS).enumerate() {
        let x = 16.0 + 124.0 * index as f64;
        shapes.extend([rectangle(x, 40.0, 10.0, 10.0, colour), text(x + 15.0, 50.0, "", name)]);
    }
    let mut y = TOP;
    for (row, figure, best) in groups {
        shapes.push(text(LEFT - 10.0, y + 18.0, "text-anchor='end'", row));
        let ratio = figure.own / best;
        shapes.push(text(LEFT + ratio.max(1.0) * unit + 6.0, y + 8.0, "", &format!("{ratio:.2}×")));
        let values = [Some(figure.own)].into_iter().chain(names[1..].iter().map(|name| figure.peer(name).value()));
        for (value, colour) in values.zip(COLOURS).filter_map(|(value, colour)| Some((value?, colour))) {
            shapes.push(rectangle(LEFT, y, value / best * unit, BAR - 1.0, colour));
            y += BAR;
        }
        y += 12.0;
    }
    shapes.push(rectangle(LEFT + unit, TOP - 6.0, 1.0, y - TOP + 4.0, "#222"));
    shapes.push(text(LEFT + unit, y + 12.0, "text-anchor='middle'", "the fastest peer"));
    let height = y + 24.0;
    let size = format!("width='{WIDTH}' height='{height}' viewBox='0 0 {WIDTH} {height}'");
    let (background, shapes) = (rectangle(0.0, 0.0, WIDTH, height, "#fff"), shapes.concat());
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' {size} font-family='sans-serif' font-size='13'>\n{background}{shapes}</svg>\n"
    )
}

fn rectangle(x: f64, y: f64, width: f64, height: f64, colour: &str) -> String {
    format!("<rect x='{x:.1}' y='{y:.1}' width='{width:.1}' height='{height:.1}' fill='{colour}'/>\n")
}

fn text(x: f64, y: f64, attributes: &str, words: &str) -> String {
    format!("<text x='{x:.1}' y='{y:.1}' fill='#222' {attributes}>{words}</text>\n")
}
