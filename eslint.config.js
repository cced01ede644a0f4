import js from "@eslint/js";
import globals from "globals";

const PARSES_MARKUP = ["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe"];

export default [
  { ignores: [".venv/"] },
  js.configs.recommended,
  { languageOptions: { globals: globals.node }, ignores: ["dicom_node/"] },
  {
    files: ["dicom_node/console/static/*.js"],
    languageOptions: { globals: globals.browser },
    rules: {
      eqeqeq: "error",
      "no-eval": "error",
      "no-shadow": ["error", { allow: ["_"] }],
      "prefer-const": "error",
      "no-restricted-properties": [
        "error",
        ...PARSES_MARKUP.map((property) => ({ property, message: "Text stays text." })),
      ],
    },
  },
];
