// Element helpers, and the status and error messages in the sticky bar.

export const getElement = (id) => document.getElementById(id);

export function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export function showStatus(message) {
  getElement("status").textContent = message;
}

export function showError(message) {
  getElement("error-box").hidden = !message;
  getElement("error").textContent = message;
}

/** Return an event handler that clears the previous error, runs `action`, and shows any error that it throws. */
export function reportErrors(action) {
  return async (...parameters) => {
    showError("");
    try {
      await action(...parameters);
    } catch (error) {
      if (error.name !== "AbortError") showError(error.message);
    }
  };
}

getElement("dismiss").onclick = () => showError("");
