// CommonJS, because only require() finds the packages through NODE_PATH.
const js = require('@eslint/js')
const globals = require('globals')

module.exports = [js.configs.recommended, { languageOptions: { globals: globals.node } }]
