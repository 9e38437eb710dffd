//! Prints the folder that holds the stand-in libraries.

fn main() {
    println!("{}", cuwhy_standin::directory().display());
}
