"""Makes the Modelfile that Ollama needs beside the GGUF file. Each dialect has a Go template here."""
