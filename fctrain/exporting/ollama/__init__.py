"""What Ollama needs beside the GGUF file: a Modelfile, with each dialect as a Go template."""
