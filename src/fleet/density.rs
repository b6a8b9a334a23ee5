//! Bands of pod density. They are fixed, so that every agent and every cluster counts in the same ones.

/// The lower ends: fine up to kubelet's default limit of 110 pods, coarse up to the 250 that vendors allow.
pub const BANDS: [u32; 7] = [0, 25, 50, 75, 100, 150, 200];
/// The name of density among the factors, which are otherwise components.
pub const FACTOR: &str = "pods";

pub fn band(pods: f64) -> usize {
    BANDS.iter().rposition(|&lowest| pods.round() >= f64::from(lowest)).unwrap_or(0)
}

/// `75-99`, or `200+` for the last.
pub fn name(band: usize) -> String {
    BANDS.get(band + 1).map_or_else(|| name_from(band), |next| format!("{}-{}", BANDS[band], next - 1))
}

/// `75+`: this band and all above it.
pub fn name_from(band: usize) -> String {
    format!("{}+", BANDS[band])
}
