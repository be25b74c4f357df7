"""Tool schemas, the @tool decorator, the executor and the demo toolbox."""
