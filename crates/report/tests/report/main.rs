mod html;
mod perfetto;
mod sample;
