document.querySelector("h1").textContent = "Hello from the sandbox";
import.meta.hot.on("vite:ws:connect", () => (window.connected = true));
