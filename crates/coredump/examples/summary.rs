//! Prints the summary of an unpacked GPU core dump as JSON.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args_os().nth(1).ok_or("usage: summary DUMP")?;
    let dump = cuwhy_coredump::read(&std::fs::read(path)?).map_err(|error| error.to_string())?;
    println!("{}", serde_json::to_string_pretty(&dump)?);
    Ok(())
}
