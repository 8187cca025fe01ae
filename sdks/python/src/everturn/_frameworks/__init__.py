"""What the modules for pydantic-ai, the OpenAI Agents SDK and LangChain have in common."""
